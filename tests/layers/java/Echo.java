import java.net.InetSocketAddress;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.nio.channels.SelectionKey;
import java.nio.channels.Selector;
import java.nio.channels.ServerSocketChannel;
import java.util.Arrays;
import java.util.Random;
import java.util.concurrent.FutureTask;

/** With no argument, echoes one client through a selector. With a host, sends it 8 MiB and checks the echo. */
public class Echo {
    static final int PORT = 7000;

    public static void main(String[] words) throws Exception {
        if (words.length == 0) {
            serve();
        } else {
            ask(words[0]);
        }
    }

    static void serve() throws Exception {
        try (var listener = ServerSocketChannel.open().bind(new InetSocketAddress(PORT));
                var client = listener.accept();
                var selector = Selector.open()) {
            System.out.println(((InetSocketAddress) client.getRemoteAddress()).getAddress().getHostAddress());
            var key = client.configureBlocking(false).register(selector, SelectionKey.OP_READ);
            var buffer = ByteBuffer.allocateDirect(100_000);
            while (client.read(buffer) >= 0 || buffer.position() > 0) {
                client.write(buffer.flip());
                key.interestOps(buffer.hasRemaining() ? SelectionKey.OP_WRITE : SelectionKey.OP_READ);
                buffer.compact();
                selector.select();
                selector.selectedKeys().clear();
            }
        }
    }

    static void ask(String host) throws Exception {
        var bytes = new byte[8 << 20];
        new Random(1).nextBytes(bytes);
        try (var socket = new Socket()) {
            socket.connect(new InetSocketAddress(host, PORT), 30_000);
            socket.setTcpNoDelay(true);
            var echo = new FutureTask<>(socket.getInputStream()::readAllBytes);
            new Thread(echo).start();
            socket.getOutputStream().write(bytes);
            socket.shutdownOutput();
            System.out.println(Arrays.equals(echo.get(), bytes) ? "same" : "different");
        }
    }
}
